"""Not written yet."""


class Features:
    pass
