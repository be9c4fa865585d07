"""Not written yet."""


class StateSpace:
    pass
