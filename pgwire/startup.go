package pgwire

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/xdg-go/scram"

	"github.com/spandreldb/spandrel/sql"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	startupTimeout = time.Minute
	maxStartupSize = 10000

	protocolVersion = 3 << 16
	cancelRequest   = 1234<<16 | 5678
	sslRequest      = 1234<<16 | 5679
	gssRequest      = 1234<<16 | 5680
)

// The kinds of authentication message.
const (
	authOK           = 0
	authSASL         = 10
	authSASLContinue = 11
	authSASLFinal    = 12
)

const (
	scramPlain = "SCRAM-SHA-256"
	scramBound = "SCRAM-SHA-256-PLUS"
)

// startup takes a client from its first byte to its session.
func (c *conn) startup() error {
	ctx, cancel := context.WithTimeout(c.server.accepting, startupTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { c.Wake(true) })()
	options, binding, err := c.negotiate()
	if err != nil {
		return err
	}
	if err := c.authenticate(ctx, options.User, binding); err != nil {
		return err
	}
	if c.session, err = c.server.engine.Connect(ctx, c, options); err != nil {
		return err
	}
	c.env = c.session.Env()
	c.server.admit(c)
	c.session.Settings().Report(c.parameterStatus)
	key := c.session.CancelKey()
	c.begin('K').int32(int(key.Process)).int32(int(key.Secret)).end()
	return c.ready()
}

// negotiate reads requests for encryption, then the startup packet.
func (c *conn) negotiate() (options sql.ConnectOptions, binding scram.ChannelBinding, err error) {
	var asked []uint32
	_, secure := c.socket.(piped)
	for {
		packet, err := c.startupPacket()
		if err != nil {
			return options, binding, err
		}
		code := uint32(packet.int32())
		switch {
		case code == cancelRequest:
			key := sql.CancelKey{Process: uint32(packet.int32()), Secret: uint32(packet.int32())}
			if packet.finish() == nil {
				c.server.engine.Cancel(key)
			}
			return options, binding, io.EOF
		case (code == sslRequest || code == gssRequest) && !slices.Contains(asked, code):
			asked = append(asked, code)
			if code == gssRequest {
				c.out = append(c.out, 'N')
				err = c.Flush()
			} else {
				binding, err = c.startTLS()
				secure = true
			}
			if err != nil {
				return options, binding, err
			}
		case code>>16 != protocolVersion>>16:
			return options, binding, pgerr.New(pgerr.FeatureNotSupported, "unsupported frontend protocol %d.%d: server supports 3.0", code>>16, code&0xffff)
		case !secure && !isLocal(c.socket.RemoteAddr()):
			return options, binding, pgerr.New(pgerr.InvalidAuthorizationSpecification, "connections from other machines must use TLS").
				WithHint("Connect with sslmode=require.")
		default:
			options, err = c.readOptions(&packet, code)
			return options, binding, err
		}
	}
}

func isLocal(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

func (c *conn) startupPacket() (fields, error) {
	if err := c.fill(4); err != nil {
		return fields{}, err
	}
	size := int(binary.BigEndian.Uint32(c.in[c.at:]))
	if size < 8 || size > maxStartupSize {
		return fields{}, pgerr.New(pgerr.ProtocolViolation, "invalid length of startup packet")
	}
	if err := c.fill(size); err != nil {
		return fields{}, err
	}
	c.at += size
	return fields{rest: c.in[c.at-size+4 : c.at]}, nil
}

func (c *conn) readOptions(packet *fields, version uint32) (sql.ConnectOptions, error) {
	options := sql.ConnectOptions{Address: c.socket.RemoteAddr(), ServerAddress: c.socket.LocalAddr()}
	_, options.Uncounted = c.socket.(piped)
	var unknown []string
	for name := packet.string(); name != ""; name = packet.string() {
		name, value := strings.Clone(name), strings.Clone(packet.string())
		switch {
		case name == "user":
			options.User = value
		case name == "database":
			options.Database = value
		case name == "options":
			settings, err := commandLineSettings(value)
			if err != nil {
				return options, err
			}
			options.Settings = append(settings, options.Settings...)
		case name == "replication":
			if value == "database" {
				options.Replication = c
			} else if physical, valid := types.ParseBool(value); physical || !valid {
				return options, pgerr.Unsupported("physical replication").WithHint("For logical replication, connect with replication=database.")
			}
		case strings.HasPrefix(name, "_pq_."):
			unknown = append(unknown, name)
		default:
			options.Settings = append(options.Settings, sql.Setting{Name: name, Value: value})
		}
	}
	if err := packet.finish(); err != nil {
		return options, err
	}
	if options.User == "" {
		return options, pgerr.New(pgerr.InvalidAuthorizationSpecification, "no user name specified in startup packet")
	}
	if version != protocolVersion || len(unknown) > 0 {
		m := c.begin('v').int32(protocolVersion).int32(len(unknown))
		for _, name := range unknown {
			m.string(name)
		}
		m.end()
	}
	return options, nil
}

// commandLineSettings reads "-c name=value" and "--name=value", where a backslash protects a space.
func commandLineSettings(line string) ([]sql.Setting, error) {
	const space = "\x00"
	var settings []sql.Setting
	words := strings.Fields(strings.NewReplacer(`\\`, `\`, `\ `, space, `\`, "").Replace(line))
	for i := 0; i < len(words); i++ {
		word := words[i]
		if word == "-c" && i+1 < len(words) {
			i++
			word += words[i]
		}
		name, value, ok := strings.Cut(strings.ReplaceAll(word, space, " "), "=")
		if !ok || !strings.HasPrefix(name, "-c") && !strings.HasPrefix(name, "--") {
			return nil, pgerr.New(pgerr.SyntaxError, "invalid command-line argument for server process: %s", name)
		}
		settings = append(settings, sql.Setting{Name: strings.ReplaceAll(name[2:], "-", "_"), Value: value})
	}
	return settings, nil
}

func (c *conn) authenticate(ctx context.Context, user string, binding scram.ChannelBinding) error {
	credentials, err := c.server.engine.Credentials(ctx, user)
	if err != nil {
		return err
	}
	server, err := scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) { return credentials, nil })
	if err != nil {
		return err
	}
	offer := c.begin('R').int32(authSASL)
	if binding.IsSupported() {
		offer.string(scramBound)
	}
	offer.string(scramPlain).string("").end()
	reply, err := c.passwordMessage()
	if err != nil {
		return err
	}
	mechanism, first := reply.string(), string(reply.value())
	if reply.finish() != nil || mechanism != scramPlain && mechanism != scramBound || (mechanism == scramBound) != strings.HasPrefix(first, "p=") {
		return pgerr.New(pgerr.ProtocolViolation, "client selected an invalid SASL authentication mechanism")
	}
	conversation := server.NewConversationWithChannelBinding(binding)
	challenge, err := conversation.Step(first)
	if err != nil {
		return pgerr.New(pgerr.ProtocolViolation, "malformed SCRAM message").WithDetail("%v", err)
	}
	c.begin('R').int32(authSASLContinue).raw(challenge).end()
	if reply, err = c.passwordMessage(); err != nil {
		return err
	}
	proof, err := conversation.Step(string(reply.rest))
	valid := err == nil && conversation.Valid()
	user = strings.Clone(types.CutName(user))
	if err := c.server.logins.await(ctx, suspectOf(c.socket.RemoteAddr(), user), valid); err != nil {
		return err
	}
	if !valid {
		c.server.failedLogins.Add(1)
		c.server.config.Logger.Warn("password authentication failed", "user", user, "client", c.socket.RemoteAddr())
		return pgerr.New(pgerr.InvalidPassword, `password authentication failed for user "%s"`, user)
	}
	c.begin('R').int32(authSASLFinal).raw(proof).end()
	c.begin('R').int32(authOK).end()
	return nil
}

func (c *conn) passwordMessage() (fields, error) {
	if err := c.Flush(); err != nil {
		return fields{}, err
	}
	kind, body, err := c.receive(maxStartupSize)
	if err == nil && kind != 'p' {
		err = pgerr.New(pgerr.ProtocolViolation, "expected SASL response, got message type %d", kind)
	}
	return fields{rest: body}, err
}
