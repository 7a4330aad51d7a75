package mvcc

import (
	"encoding/binary"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

// An entry of either cache is a header, a key and its data.
const headerSize = 13 // version, key length, value length, found

func entrySize(key []byte, value wire.Value) int { return headerSize + len(key) + len(value.Data) }

func appendEntry(dst, key []byte, value wire.Value) []byte {
	dst = binary.LittleEndian.AppendUint64(dst, uint64(value.Version))
	dst = binary.LittleEndian.AppendUint16(dst, uint16(len(key)))
	dst = binary.LittleEndian.AppendUint16(dst, uint16(len(value.Data)))
	var tag byte
	if value.Found {
		tag = liveTag
	}
	return append(append(append(dst, tag), key...), value.Data...)
}

func entryKey(entry []byte) []byte {
	end := headerSize + int(binary.LittleEndian.Uint16(entry[8:]))
	return entry[headerSize:end:end]
}

func dataSize(entry []byte) int { return int(binary.LittleEndian.Uint16(entry[10:])) }

func readEntry(entry []byte) (key []byte, value wire.Value, size int) {
	key = entryKey(entry)
	keyEnd := headerSize + len(key)
	size = keyEnd + dataSize(entry)
	return key, wire.Value{
		Version: clock.Timestamp(binary.LittleEndian.Uint64(entry)),
		Data:    entry[keyEnd:size:size],
		Found:   entry[12] == liveTag,
	}, size
}

// visitEntry is readEntry for a scan.
func visitEntry(entry []byte) (key []byte, v visited) {
	key, v.at = entryKey(entry), clock.Timestamp(binary.LittleEndian.Uint64(entry))
	if entry[12] == liveTag {
		end := headerSize + len(key) + dataSize(entry)
		v.data = entry[headerSize+len(key) : end : end]
	}
	return key, v
}
