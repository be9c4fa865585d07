"""Not written yet."""


class Inducing:
    pass
