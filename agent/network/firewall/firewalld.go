package firewall

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"

	"skiff/internal/enclosure"
)

const (
	busName = "org.fedoraproject.FirewallD1"
	busPath = "/org/fedoraproject/FirewallD1"
	// busPatience is long, since firewalld answers nothing while it reloads.
	busPatience = time.Minute
)

// firewalld is a connection for one visit. Only the runtime configuration is
// written: a new zone would take a reload, which drops other programs' rules.
type firewalld struct {
	ctx    context.Context
	cancel context.CancelFunc
	bus    *dbus.Conn
}

// findFirewalld returns nil if it does not run.
func findFirewalld(ctx context.Context, host enclosure.Host) (*firewalld, error) {
	ctx, cancel := context.WithTimeout(ctx, busPatience)
	bus, err := dbus.Connect("unix:path="+host.Path("/run/dbus/system_bus_socket"), dbus.WithContext(ctx))
	running := false
	if err == nil {
		err = bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.NameHasOwner", 0, busName).Store(&running)
	}
	if running {
		return &firewalld{ctx, cancel, bus}, nil
	}
	cancel()
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, nil
	}
	return nil, fmt.Errorf("look for firewalld: %w", err)
}

func (f *firewalld) close() {
	if f != nil {
		f.cancel()
	}
}

func (f *firewalld) call(path dbus.ObjectPath, method string, args ...any) *dbus.Call {
	call := f.bus.Object(busName, path).CallWithContext(f.ctx, busName+"."+method, dbus.FlagNoAutoStart, args...)
	if call.Err != nil {
		call.Err = fmt.Errorf("firewalld: %s %v: %w", method, args, call.Err)
	}
	return call
}

func ask[T any](f *firewalld, path dbus.ObjectPath, method string, args ...any) (answer T, err error) {
	err = f.call(path, method, args...).Store(&answer)
	return answer, err
}

// kind is a part of a zone, as firewalld's methods name it. Entries are added in
// this order, so that a source is never in a zone without the rules that confine it.
type kind string

const (
	richRule kind = "RichRule"
	source   kind = "Source"
	link     kind = "Interface"
)

var kinds = []kind{richRule, source, link}

// entry is one line of a zone.
type entry struct {
	zone  string
	kind  kind
	value string
}

// same allows for the order in which versions spell a rule.
func (e entry) same(other entry) bool {
	words := func(text string) []string { return slices.Sorted(strings.FieldsSeq(text)) }
	return e.zone == other.zone && e.kind == other.kind && len(e.value) == len(other.value) && slices.Equal(words(e.value), words(other.value))
}

// entries are a configuration, in the order of their kinds.
type entries []entry

func (e entries) has(wanted entry) bool { return slices.ContainsFunc(e, wanted.same) }

func (f *firewalld) runtime() (entries, error) {
	return f.read(func(zone string, k kind) ([]string, error) {
		return ask[[]string](f, busPath, "zone.get"+string(k)+"s", zone)
	})
}

func (f *firewalld) permanent() (entries, error) {
	return f.read(func(zone string, k kind) ([]string, error) {
		path, err := f.permanentZone(zone)
		if err != nil {
			return nil, nil // it has been deleted since the last reload
		}
		return ask[[]string](f, path, "config.zone.get"+string(k)+"s")
	})
}

func (f *firewalld) permanentZone(zone string) (dbus.ObjectPath, error) {
	return ask[dbus.ObjectPath](f, busPath+"/config", "config.getZoneByName", zone)
}

func (f *firewalld) read(get func(zone string, k kind) ([]string, error)) (all entries, err error) {
	zones, err := ask[[]string](f, busPath, "zone.getZones")
	for _, k := range kinds {
		for _, zone := range zones {
			values, err := get(zone, k)
			if err != nil {
				return nil, err
			}
			for _, value := range values {
				all = append(all, entry{zone, k, value})
			}
		}
	}
	return all, err
}

// owner tells its entries from others'.
type owner struct {
	// priority is that of its rules that accept, and one less than that of those that
	// reject. Above zero, they come after the administrator's.
	priority int
	links    []string
}

func (o owner) accept(zone, match string) entry {
	return entry{zone, richRule, fmt.Sprintf(`rule priority="%d" %s accept`, o.priority, match)}
}

func (o owner) reject(zone, match string) entry {
	return entry{zone, richRule, fmt.Sprintf(`rule priority="%d" %s reject`, o.priority+1, match)}
}

func (o owner) ownsRule(e entry) bool {
	return e.kind == richRule && (strings.Contains(e.value, fmt.Sprintf(`priority="%d"`, o.priority)) || strings.Contains(e.value, fmt.Sprintf(`priority="%d"`, o.priority+1)))
}

// own returns the owner's rules, the sources that those confine, and its links in zones that have such rules.
func (o owner) own(all entries) entries {
	rules := slices.DeleteFunc(slices.Clone(all), func(e entry) bool { return !o.ownsRule(e) })
	return slices.DeleteFunc(slices.Clone(all), func(e entry) bool {
		beside := func(rule entry) bool { return rule.zone == e.zone }
		confines := func(rule entry) bool {
			return beside(rule) && strings.HasSuffix(rule.value, ` address="`+e.value+`" reject`)
		}
		return !o.ownsRule(e) && (e.kind != source || !slices.ContainsFunc(rules, confines)) &&
			(e.kind != link || !slices.Contains(o.links, e.value) || !slices.ContainsFunc(rules, beside))
	})
}

// change turns the owner's entries into the wanted ones. A link or a source that
// someone else has put in a zone stays there.
func (f *firewalld) change(o owner, present, wanted entries) error {
	own := o.own(present)
	remove := func(k kind) error {
		for _, e := range own {
			if e.kind == k && !wanted.has(e) {
				if err := f.call(busPath, "zone.remove"+string(k), e.zone, e.value).Err; err != nil {
					return err
				}
			}
		}
		return nil
	}
	if err := errors.Join(remove(link), remove(source)); err != nil {
		return err
	}
	for _, k := range kinds {
		for i, e := range wanted {
			taken := k != richRule && slices.ContainsFunc(present, func(other entry) bool { return other.kind == k && other.value == e.value && !own.has(other) })
			if e.kind != k || taken || present.has(e) || wanted[:i].has(e) {
				continue
			}
			args := []any{e.zone, e.value}
			if k == richRule {
				args = append(args, int32(0)) // no timeout
			}
			if err := f.call(busPath, "zone.add"+string(k), args...).Err; err != nil {
				return err
			}
		}
	}
	return remove(richRule)
}

// forget also removes what firewall-cmd --runtime-to-permanent has saved of the owner's.
func (f *firewalld) forget(o owner) error {
	present, presentErr := f.runtime()
	saved, err := f.permanent()
	if err = errors.Join(err, presentErr); err != nil {
		return err
	}
	own := o.own(saved)
	// What the administrator has saved on purpose is not the owner's, whatever its name.
	present = slices.DeleteFunc(present, func(e entry) bool { return saved.has(e) && !own.has(e) })
	for _, e := range slices.Backward(own) {
		path, err := f.permanentZone(e.zone)
		if err == nil {
			err = f.call(path, "config.zone.remove"+string(e.kind), e.value).Err
		}
		if err != nil {
			return err
		}
	}
	return f.change(o, present, nil)
}
