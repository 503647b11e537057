"""A module for each family of operators. The test `operators` runs every module that is here."""
