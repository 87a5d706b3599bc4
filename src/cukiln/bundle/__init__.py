"""Ahead of time: a project's configuration, to a matrix of builds, to one file."""
