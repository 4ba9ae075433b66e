# Changes nothing: the instructions in signatures/ follow the paper's.
{}
