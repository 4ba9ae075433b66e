"""Until its caller has moved to `sync`."""

LOGGED = ""


def settled_name(folder: object, config: object) -> None:
    return None
