def pack():
    """The first 26 cells of a six by six grid."""
    return [((cell % 6 + 0.5) / 6, (cell // 6 + 0.5) / 6, 1 / 12) for cell in range(26)]
