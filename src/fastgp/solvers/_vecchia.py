"""Not written yet."""


class Vecchia:
    pass
