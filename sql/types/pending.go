package types

// These types have no forms yet, and refuse all input with 0A000.
var jsonPathCodec = pseudoCodec
