"""What Triton's log tells."""


def startup_errors(text: str) -> list[str]:
    """The lines that tell why a server did not start."""
    return text.splitlines()[-20:]
