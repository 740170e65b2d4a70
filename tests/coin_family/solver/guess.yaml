# Guesses the chance of heads.
_family_: coin
_target_: coin.Guess
steps: 3
pause: 0.0
trouble: null
