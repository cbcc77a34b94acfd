import pytest
import torch


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Each test runs on CPU tensors, and also on a GPU in `make test-gpu`."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.fail(
            f"`make test-gpu` needs a CUDA device, and torch {torch.__version__} sees none. "
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use `make test`.",
            pytrace=False,
        )
    torch.manual_seed(0)
    return request.param
