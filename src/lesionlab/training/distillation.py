"""Preparing the teachers whose outputs a student network learns to match."""

import hashlib
import tempfile
from pathlib import Path

import numpy as np
import torch

from lesionlab.errors import InputError
from lesionlab.training.fit_inputs import FitContext, FitData
from lesionlab.training.hardware import prepare_for_device
from lesionlab.training.loop import compute_logits
from lesionlab.training.members import train_network
from lesionlab.training.parent import load_network
from lesionlab.training.plan import MemberPlan
from lesionlab.training.teachers import TeacherEnsemble


def prepare_teachers(
    data: FitData, context: FitContext, plans: list[MemberPlan], is_online: bool, time_limit_seconds: float
) -> tuple[np.ndarray | TeacherEnsemble, float]:
    """Train `plans` within `time_limit_seconds`; one without a schedule is the parent model's, unchanged.

    Returns:
        If `is_online`, the networks; else their mean class-balanced logits on `data.network_train`. Also
        the seconds that cached results saved.

    Raises:
        InputError: The parent model lacks one of the classes.
    """
    prior, parent, device = torch.from_numpy(data.train.prior), context.parent_model, context.resources.device
    if parent and not parent.build_class_mapping().any(1).all():
        raise InputError(
            f"--distill needs a teacher with all of the classes {', '.join(parent.classes)}, but the model "
            f"of --from has {', '.join(parent.manifest.classes)}. Omit --distill or --from."
        )
    networks, cached_seconds, total_fraction = [], 0.0, sum(plan.time_fraction for plan in plans)
    for plan in plans:
        if parent and not plan.schedule:
            network = parent.build_network(plan.architecture, prior)
        else:
            seconds = time_limit_seconds * plan.time_fraction / total_fraction
            with tempfile.TemporaryDirectory() as directory:
                trained = train_network(plan, data, context, Path(directory), seconds, is_teacher=True)
                cached_seconds += trained.cached_seconds
                network = load_network(plan.architecture, prior, Path(directory), torch.eye(len(prior)))
        networks.append(network.requires_grad_(False).eval())
    if is_online:
        digest = hashlib.sha256()
        for tensor in torch.nn.ModuleList(networks).state_dict().values():
            digest.update(tensor.numpy().tobytes())
        image_size, input_size = max((network.size, network.input_size) for network in networks)
        return TeacherEnsemble(networks, image_size, input_size, digest.hexdigest()), cached_seconds
    logits = []
    for network in networks:
        with prepare_for_device(network, device):
            logits.append(compute_logits(network, data.network_train, device) - np.log(data.train.prior))
    return np.stack(logits).mean(axis=0).astype(np.float32), cached_seconds
