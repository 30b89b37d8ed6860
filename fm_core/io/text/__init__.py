"""Read text files as blocks of UTF-8 lines, whatever their compression and character encoding."""
