"""The saved model that `--from` names, as initial weights for new networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from google.protobuf.message import DecodeError
from safetensors import SafetensorError

from lesionlab.datasets.vocabulary.diagnoses import match_classes
from lesionlab.errors import InputError
from lesionlab.model.ensemble import ModelPath, resolve_model_directory
from lesionlab.model.manifest import Architecture, Manifest, create_damaged_error, read_manifest
from lesionlab.networks.network import AUTOENCODER, Network, read_hub_config
from lesionlab.runtime.files import hash_file


@dataclass(frozen=True)
class ParentModel:
    """A saved model whose networks training starts from."""

    directory: Path
    manifest: Manifest
    classes: Sequence[str] = ()
    """The classes of the new data."""

    @classmethod
    def from_path(cls, path: ModelPath) -> Self:
        """Return the model at `path`.

        Raises:
            InputError: It is missing or damaged, or has no trained classifying network.
        """
        directory = resolve_model_directory(path).resolve()
        parent = cls(directory, read_manifest(directory))
        if not parent.members:
            raise InputError(
                f"--from {path} has no trained classifying network. Pass an auto or finetune run."
            )
        return parent

    @property
    def members(self) -> list[Architecture]:
        """The members that can be fine-tuned."""
        members = self.manifest.members
        return [member for member in members if member.network != AUTOENCODER and self.find_weights(member)]

    def replace_classes(self, classes: Sequence[str]) -> Self:
        """Return a copy for new data with `classes`."""
        return replace(self, classes=classes)

    def find_weights(self, architecture: Architecture) -> Path | None:
        """Return the weights file of the member named like `architecture`, or None."""
        path = self.directory / f"{architecture.name}.safetensors"
        return path if path.is_file() else None

    def hash_weights(self, architecture: Architecture) -> list[str] | None:
        """Return the hashes of the files of the member named like `architecture`; None if there is none."""
        path = self.find_weights(architecture)
        return [hash_file(path), hash_file(path.with_suffix(".onnx"))] if path else None

    def build_class_mapping(self) -> torch.Tensor:
        """Return a (new classes, parent classes) matrix: each row averages the classes it covers, or is 0."""
        mapping = match_classes(self.manifest.classes, self.classes)
        covers = torch.tensor([[mapping[old] == new for old in mapping] for new in self.classes]).float()
        return covers / covers.sum(1, keepdim=True).clamp(min=1)

    def build_network(self, architecture: Architecture, prior: torch.Tensor) -> Network:
        """Return the member named like `architecture`, with outputs for the new classes and their `prior`.

        Raises:
            InputError: The weights are damaged, or do not fit the size of `architecture`.
        """
        saved = next((member for member in self.members if member.name == architecture.name), architecture)
        try:
            return load_network(architecture, prior, self.directory, self.build_class_mapping())
        except InputError as error:
            if saved.size == architecture.size:
                raise
            raise InputError(
                f"--size must be {saved.size} for {saved.name} of --from; got {architecture.size}. Omit it."
            ) from error


def load_network(
    architecture: Architecture, prior: torch.Tensor, directory: Path, class_mapping: torch.Tensor
) -> Network:
    """Load the member `architecture` from `directory`, mapping its output layer through `class_mapping`.

    `prior` is that of the new classes.

    Raises:
        InputError: The file is missing or does not match `architecture`.
    """
    path = directory / f"{architecture.name}.safetensors"
    network = Network(architecture, prior, pretrained=False, hub_config=read_hub_config(path))
    try:
        state = network.read_weights(path)
        for name in ("output.weight", "output.bias"):
            # Two classes have one output, which is the difference of their logits.
            old = state[name] if len(state[name]) > 1 else torch.cat([-state[name], state[name]]) / 2
            # A member trained on auxiliary data has other classes than its model.
            is_mappable = len(old) == class_mapping.shape[1]
            new = class_mapping @ old if is_mappable else old.new_zeros(len(prior), *old.shape[1:])
            state[name] = new if len(new) > 2 else new[1:] - new[:1]
        network.load_state_dict(state | {"log_prior": network.log_prior})
    except (OSError, SafetensorError, DecodeError, KeyError, RuntimeError, ValueError) as error:
        cause = f"it does not hold {architecture.network} at {architecture.size} px"
        raise create_damaged_error(path, cause) from error
    return network
