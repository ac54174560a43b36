"""An independent PyTorch implementation of 3DGCTR, against which groundcap is benchmarked."""

import argparse
import sys
from pathlib import Path

STAGES = ["encode", "command", "cold", "describe", "train_step"]


def parse_stages(text: str) -> list[str]:
    if not set(text.split(",")) <= set(STAGES):
        raise argparse.ArgumentTypeError(f"choose from {','.join(STAGES)}")
    return text.split(",")


def parse_positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    check = commands.add_parser("check", help="compare with the golden tensors")
    extent = check.add_mutually_exclusive_group()
    extent.add_argument("--offline", action="store_true", help="skip what needs roberta-base's weights")
    extent.add_argument("--losses", action="store_true", help="also compare losses and gradients")
    checkpoint = commands.add_parser("checkpoint", help="write formula weights in the released layout")
    checkpoint.add_argument("out", type=Path)
    checkpoint.add_argument("--salt", type=int, required=True)
    checkpoint.add_argument("--vocabulary", type=Path)
    bench = commands.add_parser("bench", help="time the model on a binary PLY scan")
    bench.add_argument("scan", type=Path)
    bench.add_argument("--mode", choices=["released", "tuned"], default="tuned")
    bench.add_argument("--only", type=parse_stages, default=STAGES, metavar="STAGES", help=",".join(STAGES))
    bench.add_argument("--repeats", type=parse_positive, help="default: 3 on a CPU, 10 on CUDA")
    bench.add_argument("--json", action="store_true")
    check.add_argument("--golden", type=Path, required=True, metavar="DIR", help="the directory of the golden files")
    for command in check, checkpoint, bench:
        command.add_argument("--threads", type=parse_positive)
    for command in check, bench:
        command.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    return parser.parse_args()


def main(args: argparse.Namespace) -> int:
    import bench
    import check
    import torch  # These imports take seconds, so the arguments are validated first.
    import weights

    torch.set_num_threads(args.threads or torch.get_num_threads())
    if getattr(args, "device", "cpu") == "cuda" and not torch.cuda.is_available():
        raise ValueError("no CUDA device is available")
    if args.command == "check":
        return 0 if check.check_parity(args.golden, args.device, args.offline, args.losses) else 1
    if args.command == "checkpoint":
        weights.write_checkpoint(args.out, args.salt)
        if args.vocabulary:
            weights.write_vocabulary(args.vocabulary)
    else:
        bench.print_report(bench.Bench(args.scan, args.device, args.mode), args.only, args.repeats, args.json)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(parse_arguments()))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
