"""One module a command. Each has `main(arguments)`, whose first argument is the command's name."""
