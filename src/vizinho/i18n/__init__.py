"""Messages, their translation catalogue, number formats and progress bars. Every package may import it."""
