"""For each operator, a function that draws a model of it: CASES[name](model, name, dtype)."""

CASES = {}


def case(names):
    def register(draw):
        CASES.update(dict.fromkeys(names.split(), draw))
        return draw

    return register


def camel(name):
    return "".join(map(str.title, name.split("_")))
