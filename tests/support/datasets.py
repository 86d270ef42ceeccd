"""Datasets for the loader's tests."""


class Samples:
    def __init__(self, count, sample_at):
        self.count, self.sample_at = count, sample_at

    def __len__(self):
        return self.count

    def __getitem__(self, position):
        return self.sample_at(position)
