"""Products and linear algebra."""

import torch
from table import row
from torch import randn

row("matmul", "512 x 512, twice", lambda: [randn(512, 512), randn(512, 512)], torch.matmul, gradients=2)
