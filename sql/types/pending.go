package types

// These types have no forms yet, and refuse all input with 0A000.
var (
	numericCodec, moneyCodec, byteaCodec, bitCodec, dateCodec, timeCodec = pseudoCodec, pseudoCodec, pseudoCodec, pseudoCodec, pseudoCodec, pseudoCodec
	timeTZCodec, timestampCodec, timestampTZCodec, intervalCodec         = pseudoCodec, pseudoCodec, pseudoCodec, pseudoCodec
	uuidCodec, jsonCodec, jsonbCodec, jsonPathCodec, inetCodec           = pseudoCodec, pseudoCodec, pseudoCodec, pseudoCodec, pseudoCodec
	vectorCodec, recordCodec, arrayCodec                                 = pseudoCodec, pseudoCodec, pseudoCodec
)
