"""The classes of vLLM that a step can name with `say(..., at=...)`."""

from model import Component

# The participants of the engine that speaks.
ITS_SCHEDULER, ITS_WORKER = "{actor} scheduler", "{actor} worker"
CONNECTORS = "vllm.distributed.kv_transfer.kv_connector.v1"

ASYNC_LLM = Component("vllm.v1.engine.async_llm:AsyncLLM")
CORE = Component("vllm.v1.engine.core:EngineCore")
SCHEDULER = Component("vllm.v1.core.sched.scheduler:Scheduler", by=ITS_SCHEDULER)
GPU_WORKER = Component("vllm.v1.worker.gpu_worker:Worker", by=ITS_WORKER)
