package codec

// A Coder either writes or reads the fields that it is shown, so that one
// function describes a format in both directions.
type Coder struct {
	out     []byte
	in      Reader
	reading bool
}

// Encoder returns a Coder that appends to dst.
func Encoder(dst []byte) *Coder { return &Coder{out: dst} }

// Decoder returns a Coder that reads data. The slices that it fills alias data.
func Decoder(data []byte) *Coder { return &Coder{in: Reader{rest: data}, reading: true} }

// Decoding reports whether c reads.
func (c *Coder) Decoding() bool { return c.reading }

// Output returns what an encoder has written.
func (c *Coder) Output() []byte { return c.out }

// Err returns a decoder's first failure.
func (c *Coder) Err() error { return c.in.err }

// Version codes a format version, which a decoder insists on.
func (c *Coder) Version(version byte) {
	if c.reading {
		c.in.Version(version)
	} else {
		c.out = append(c.out, version)
	}
}

// Bool codes *v.
func (c *Coder) Bool(v *bool) {
	if c.reading {
		*v = c.in.Bool()
	} else {
		c.out = AppendBool(c.out, *v)
	}
}

// Bytes codes *v.
func (c *Coder) Bytes(v *[]byte) {
	if c.reading {
		*v = c.in.Bytes()
	} else {
		c.out = AppendBytes(c.out, *v)
	}
}

// Text codes *v.
func (c *Coder) Text(v *string) {
	if c.reading {
		*v = c.in.Text()
	} else {
		c.out = AppendBytes(c.out, *v)
	}
}

// Uint codes *v as a varint.
func Uint[T ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int](c *Coder, v *T) {
	if c.reading {
		*v = T(c.in.Uint())
	} else {
		c.out = AppendUint(c.out, *v)
	}
}

// Int64 codes *v in eight bytes.
func Int64[T ~int64](c *Coder, v *T) {
	if c.reading {
		*v = T(c.in.Int64())
	} else {
		c.out = AppendInt64(c.out, *v)
	}
}

// Count codes the length of *items. A decoder resizes the slice, in its own
// storage if that is large enough, and the caller then codes each item.
func Count[T any](c *Coder, items *[]T) {
	if !c.reading {
		c.out = AppendUint(c.out, len(*items))
	} else if n := c.in.Count(); n <= cap(*items) {
		*items = (*items)[:n]
	} else {
		*items = make([]T, n)
	}
}

// List codes *items, each with code.
func List[T any](c *Coder, items *[]T, code func(*T, *Coder)) {
	Count(c, items)
	for i := range *items {
		code(&(*items)[i], c)
	}
}

// ByteList codes a list of byte strings.
func (c *Coder) ByteList(items *[][]byte) {
	Count(c, items)
	for i := range *items {
		c.Bytes(&(*items)[i])
	}
}

// Via codes *v with a pair of functions that write and read it.
func Via[T any](c *Coder, v *T, write func(T, []byte) []byte, read func(*Reader) T) {
	if c.reading {
		*v = read(&c.in)
	} else {
		c.out = write(*v, c.out)
	}
}
