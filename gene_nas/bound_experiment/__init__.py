"""The paper's experiment: a small network on two classes, as a kernel machine and under its bounds."""
