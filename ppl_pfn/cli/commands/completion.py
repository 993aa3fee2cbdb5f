"""`ppl-pfn completion`"""

import argparse

from ppl_pfn.cli.console import SUCCESS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "powershell"))
    parser.epilog = 'For bash, add this line to ~/.bashrc: eval "$(ppl-pfn completion bash)"'


def run(args: argparse.Namespace) -> int:
    import argcomplete

    print(argcomplete.shellcode(["ppl-pfn"], shell=args.shell))
    return SUCCESS
