"""Small vector fields as straight-line machine code, with their derivatives."""
