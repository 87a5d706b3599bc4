"""Turns a kernel into an operator: something that takes inputs, and returns new arrays.

This is the part of `function` and `custom_op` that knows no framework. `interop` has the rest.

1. `parameters` reads what a kernel's parameters are, even if it is a template.
2. `definition` gives each parameter its role, with one of `rules` for each that is not an input.
3. `plans` runs those rules for the shapes of one call, and remembers the answer.
4. `gradients` calls the user's backward function, and checks what that returns.

`inputs` checks what a call is given, and `unrolling` writes the code that runs at every call.
`choices` is how a tuned kernel takes the place of the rules for the launch.
"""
