"""AsyncLLM under its older name."""

from foveal.v1.engine.async_llm import AsyncLLM

AsyncLLMEngine = AsyncLLM
