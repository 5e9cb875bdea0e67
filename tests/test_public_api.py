import inspect

import pytest

import lesionlab


@pytest.mark.parametrize("name", [name for name in lesionlab.__all__ if name.islower()])
def test_signature_of_public_function_can_be_inspected(name):
    """Lazy annotations raise NameError here if they use a name that is imported under `TYPE_CHECKING`."""
    signature = inspect.signature(getattr(lesionlab, name))
    assert signature.return_annotation is not signature.empty
    assert all(parameter.annotation is not parameter.empty for parameter in signature.parameters.values())
