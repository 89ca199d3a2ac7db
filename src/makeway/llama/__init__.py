"""The only code that touches llama.cpp's C API."""
