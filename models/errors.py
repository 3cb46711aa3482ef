"""Other libraries' errors, cut to what fits in a message of ours."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
