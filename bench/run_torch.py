"""Times a workload's training step in PyTorch, and prints one line of JSON."""

import torch

# The first optimizer would import this, and its memory would count as the workload's.
import torch._dynamo

from runner import Measurement, make_parser
from workloads import WORKLOADS, make_loss, make_step


def main() -> None:
    parser = make_parser(__doc__, WORKLOADS)
    parser.add_argument("--mode", choices=["eager", "compile"], default="eager")
    parser.add_argument("--bf16", action="store_true", help="autocast to bfloat16")
    parser.add_argument("--channels-last", action="store_true")
    args = parser.parse_args()
    workload = WORKLOADS[args.workload]
    if args.channels_last and not workload.reads_images:
        parser.error(f"--channels-last is for images, and {args.workload} has none")
    measurement = Measurement(f"PyTorch {torch.__version__}", args)

    device_type = torch.device(args.device).type
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    model = workload.make_model(torch).to(args.device)
    batches = workload.make_batches(torch, args.device)
    if args.channels_last:
        model.to(memory_format=torch.channels_last)
        for index, (images, labels) in enumerate(batches):
            batches[index] = images.to(memory_format=torch.channels_last), labels

    forward = make_loss(torch, model)
    if args.mode == "compile":
        forward = torch.compile(forward, mode="reduce-overhead" if device_type == "cuda" else None)
    if args.bf16:
        forward = torch.autocast(device_type, torch.bfloat16)(forward)
    step = make_step(forward, workload.make_optimizer(torch, model))
    measurement.run(step, batches, workload.state_mib(model))


if __name__ == "__main__":
    main()
