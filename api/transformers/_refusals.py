"""The settings under which a checkpoint would be incomplete, or could not be written at all."""

from typing import Any

from transformers.utils import is_sagemaker_mp_enabled

from blobnet.base.errors import Error
from blobnet.db import locations

_STOCK = "Use transformers' own Trainer for that."
# Of accelerate's kinds of job, those whose state is not in the model and the optimizer.
_ENGINES = {"DEEPSPEED": "DeepSpeed", "MEGATRON_LM": "Megatron-LM", "XLA": "XLA"}


def check_arguments(args: Any) -> None:
    if args.deepspeed:
        raise _refusal("DeepSpeed", _STOCK)
    if args.push_to_hub and args.hub_strategy != "end":
        raise _refusal(
            "push_to_hub of checkpoints", "Pass hub_strategy='end', which pushes only the model."
        )
    if args.save_on_each_node:
        raise _refusal("save_on_each_node", "Give an output_dir that all the nodes share.")
    if locations.scheme(str(args.output_dir)):
        raise _refusal(f"the URL {args.output_dir} as output_dir", "Give a folder.")
    optimizer = getattr(args.optim, "value", args.optim)
    if optimizer.startswith(("galore", "apollo")) and not args.save_only_model:
        raise _refusal(
            f"optim={optimizer!r}, whose state only pickle can store",
            "Choose another, or pass save_only_model=True.",
        )


def check_accelerator(accelerator: Any) -> None:
    """The launcher's configuration and the environment have a say too."""
    if engine := _ENGINES.get(accelerator.distributed_type.name):
        raise _refusal(engine, _STOCK)
    if is_sagemaker_mp_enabled():
        raise _refusal("SageMaker's model parallelism", _STOCK)
    fsdp = getattr(accelerator.state, "fsdp_plugin", None)
    if fsdp is not None and fsdp.fsdp_version != 2:
        raise _refusal("the first version of FSDP", "Pass fsdp_config={'version': 2}.")


def _refusal(what: str, advice: str) -> Error:
    return Error(f"blobnet's Trainer does not support {what}. {advice}")
