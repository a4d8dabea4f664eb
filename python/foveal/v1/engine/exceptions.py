"""vLLM's names for a failure of the engine. In foveal, both are GenerationError."""

from foveal.exceptions import GenerationError

EngineDeadError = GenerationError
EngineGenerateError = GenerationError
