"""The failure analysis in plain words, which the explorer and the docs share."""

OUTCOMES = {
    "arrived": "The taxi said “end” at its goal.",
    "wrong stop": "The taxi said “end” somewhere else.",
    "illegal": "The taxi made a move that has no street, or said a word that is no move.",
    "capped": "The ride ran out of moves first.",
}
TESTS = {
    "stress": "The goal is much farther away than in training.",
    "detour": "We keep forcing the taxi into unlikely turns, and it must still arrive.",
    "compression": "Two routes lead to one place. The taxi drives on from the first; would it do so from the second?",
}
CLASSES = {
    "low mass": "The model gave illegal moves almost no probability, so the draw was unlucky.",
    "give-up": "The model's state looks like those in which the goal is out of reach.",
    "silent slip": "The true intersection still wins, but a strong wrong one allows the likeliest illegal move.",
    "fatal slip": "The model takes itself to be at a wrong intersection, whose feature is like the true one's.",
    "full corruption": "The model takes itself to be at a wrong intersection, whose feature is unlike the true one's.",
    "unclassified": "None of the other classes fits.",
}
REPAIRS = {
    "−wrong": "We remove the strongest wrong intersection's feature.",
    "−noise": "We remove everything about position but the true intersection's feature.",
    "+write": "We raise the true intersection's feature to its typical strength.",
    "−stop": "We lower the give-up score to its typical value.",
    "−norm": "We shrink the activations to their typical size.",
}
