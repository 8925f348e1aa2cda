"""Replays orderings under deployments, alike for pytest, the review and the matrix.

    for subject in subjects.built_in(release):
        for case in sample.of(subject, tests).cases:
            judging.judge(case, replay.run(case, subject.load()))

vLLM is imported only by `Subject.load`, and Hypothesis only by strategies.py.
"""
