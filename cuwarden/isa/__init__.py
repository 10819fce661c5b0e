"""The instruction model that PTX and SASS share, and the tables that give it meaning."""
