"""cria: an exact and fast inference engine for language models.

>>> model = cria.Model("HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0")
>>> print(model.chat("Why is the sky blue?", temperature=0).content)
"""

from ._errors import ContextFullError, Error, InvalidError, NotFoundError
from ._library import VERSION as __version__
from ._model import Model, ModelInfo
from ._reply import Delta, Reply, ToolCall
from ._waiting import Stream

__all__ = [
    "ContextFullError",
    "Delta",
    "Error",
    "InvalidError",
    "Model",
    "ModelInfo",
    "NotFoundError",
    "Reply",
    "Stream",
    "ToolCall",
    "__version__",
]
