"""`python -m lidarkd_edu` is the same program as `lidarkd`."""

from lidarkd_edu.cli import main

if __name__ == "__main__":
    main()
