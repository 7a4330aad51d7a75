package types

// These types have no forms yet, and refuse all input with 0A000.
var (
	dateCodec, timeCodec                                         = pseudoCodec, pseudoCodec
	timeTZCodec, timestampCodec, timestampTZCodec, intervalCodec = pseudoCodec, pseudoCodec, pseudoCodec, pseudoCodec
	jsonCodec, jsonbCodec, jsonPathCodec                         = pseudoCodec, pseudoCodec, pseudoCodec
	nextDate                                                     = nextInt
)
