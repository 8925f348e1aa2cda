from gen.rig.plugin import *  # noqa: F403
