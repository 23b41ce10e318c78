"""What a power cut does to a file."""

PAGE = 4096


def erased_pages(path):
    """Erases each page of a file in turn, to zeros and to ones, and yields while it is so."""
    whole = path.read_bytes()
    for start in range(0, len(whole), PAGE):
        for fill in b"\x00", b"\xff":
            path.write_bytes((whole[:start] + fill * PAGE + whole[start + PAGE :])[: len(whole)])
            yield
