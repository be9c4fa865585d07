"""Not written yet."""


class NeuralNetwork:
    pass
