"""The operators as PyTorch's custom operators, torch.ops.halyard.*, and patch()."""

from halyard.torch import _gradients  # noqa: F401
from halyard.torch._built_in import *  # noqa: F403
from halyard.torch._patch import patch as patch
from halyard.torch._register import custom_op as custom_op
