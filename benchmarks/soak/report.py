"""What one trial measured and found."""

from triton_chaos.wire.limits import MIB


class Report:
    """`broken` are claims about state and counts. `exceeded` are bounds on memory and CPU."""

    def __init__(self, *, short):
        self.short = short
        self.lines, self.broken, self.exceeded = [], [], []

    def size(self, short, full):
        return short if self.short else full

    def figure(self, name, value):
        self.lines.append(f"{name}: {value}")

    def check(self, holds, claim, seen=""):
        if not holds:
            self.broken.append(f"{claim} ({seen})" if seen != "" else claim)
        return holds

    def bound(self, name, value, most, unit):
        self.figure(name, f"{value:.1f} {unit}")
        if value > most:
            self.exceeded.append(f"{name} is at most {most} {unit} ({value:.1f})")

    def memory(self, name, size, most=150):
        self.bound(name, size / MIB, most, "MiB")
