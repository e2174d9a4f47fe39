//go:build linux

package prepare

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/attach"
	"railyard.dev/railyard/pkg/inventory"
)

// Controls are the settings that the host holds for a claim. They are in force
// from Prepare to Unprepare, whether or not the pod gets an interface.
type Controls struct {
	VFs            []attach.VF           `json:"vfs,omitempty"`
	TrafficClasses []attach.TrafficClass `json:"trafficClasses,omitempty"`
	// SoftTrafficClasses wait for the function's Soft-RoCE device, and end with it.
	SoftTrafficClasses map[inventory.Address]int `json:"softTrafficClasses,omitempty"`
}

func (p *planner) addControls(record *Record, u use) error {
	if u.Mode == v1alpha1.ModeVF {
		pf := p.inventory.Function(u.PF)
		index := slices.IndexFunc(pf.VFs, func(vf inventory.NIC) bool { return vf.Address == u.function.Address })
		vf, err := attach.PlanVF(u.function.Address, u.PFName, index, u.settings)
		if err != nil {
			return err
		}
		if vf != nil {
			record.VFs = append(record.VFs, *vf)
		}
	}
	switch {
	case u.settings.TrafficClass == nil:
	case u.function.Soft:
		if record.SoftTrafficClasses == nil {
			record.SoftTrafficClasses = map[inventory.Address]int{}
		}
		record.SoftTrafficClasses[u.function.Address] = int(*u.settings.TrafficClass)
	default:
		for _, device := range u.function.RDMADevices {
			for _, port := range device.Ports {
				if err := p.addTrafficClass(record, attach.TrafficClass{Device: device.Name, Port: port.Number, Wanted: int(*u.settings.TrafficClass)}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// userOf returns a record that has set the same port's traffic class, and its setting.
func userOf(class attach.TrafficClass, among []*Record) (*Record, attach.TrafficClass) {
	for _, record := range among {
		for _, set := range record.TrafficClasses {
			if set.Device == class.Device && set.Port == class.Port {
				return record, set
			}
		}
	}
	return nil, attach.TrafficClass{}
}

// addTrafficClass lets claims share a port only at one value, as the port has only one.
func (p *planner) addTrafficClass(record *Record, class attach.TrafficClass) (err error) {
	user, set := userOf(class, append(slices.Clone(p.others), record))
	switch {
	case user == nil:
		class.Saved, err = class.Read()
	case set.Wanted != class.Wanted:
		err = fmt.Errorf("trafficClass is %d, and claim %s shares %s at %d: use the same, or mode VF", class.Wanted, user.Claim, class.Device, set.Wanted)
	default:
		class.Saved = set.Saved
	}
	record.TrafficClasses = append(record.TrafficClasses, class)
	return err
}

func (c Controls) apply() error {
	for _, vf := range c.VFs {
		if err := vf.Set(vf.Wanted); err != nil {
			return err
		}
	}
	for _, class := range c.TrafficClasses {
		if err := class.Set(class.Wanted); err != nil {
			return err
		}
	}
	return nil
}

// restore leaves the traffic classes that other claims still use. A VF that
// cannot be restored is an error, as its next tenant would inherit its VLAN.
func (c Controls) restore(ctx context.Context, others []*Record) error {
	var err error
	for _, vf := range c.VFs {
		err = errors.Join(err, vf.Set(vf.Saved))
	}
	for _, class := range c.TrafficClasses {
		if user, _ := userOf(class, others); user != nil {
			continue
		}
		// The device may be gone, which must not keep the pod from terminating.
		if err := class.Set(class.Saved); err != nil {
			klog.FromContext(ctx).Error(err, "Could not restore a traffic class", "device", class.Device)
		}
	}
	return err
}
