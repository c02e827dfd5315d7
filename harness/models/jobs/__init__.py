"""From the files and objects that the user names to graphs with their inputs."""
