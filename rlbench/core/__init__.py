"""What every family stands on: the protocol, episodes, results, errors, random streams and the table reader."""
