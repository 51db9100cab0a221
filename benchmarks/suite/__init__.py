"""The suite of users' problems: how well the default search chooses, against its alternatives."""
