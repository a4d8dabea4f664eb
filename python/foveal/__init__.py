"""foveal as a library, under vLLM's names: `from foveal import LLM, SamplingParams`."""

from foveal.engine.arg_utils import AsyncEngineArgs, EngineArgs
from foveal.engine.async_llm_engine import AsyncLLMEngine
from foveal.entrypoints.llm import LLM
from foveal.inputs import PromptType, TextPrompt, TokensPrompt
from foveal.outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingRequestOutput,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from foveal.pooling_params import PoolingParams
from foveal.sampling_params import SamplingParams, StructuredOutputsParams
from foveal.v1.engine.async_llm import AsyncLLM

__version__ = "0.1.0"

__all__ = [
    "LLM",
    "AsyncEngineArgs",
    "AsyncLLM",
    "AsyncLLMEngine",
    "ClassificationOutput",
    "ClassificationRequestOutput",
    "CompletionOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "EngineArgs",
    "PoolingParams",
    "PoolingRequestOutput",
    "PromptType",
    "RequestOutput",
    "SamplingParams",
    "ScoringOutput",
    "ScoringRequestOutput",
    "StructuredOutputsParams",
    "TextPrompt",
    "TokensPrompt",
]
