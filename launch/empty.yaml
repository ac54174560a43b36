# The default parameter file. It sets nothing, so that a parent launch file's parameters apply.
{}
