//go:build !linux

package main

import (
	"context"
	"errors"
)

var errNoLab = errors.New("the lab runs only on Linux")

func runAsLabProcess()                     {}
func whyNoLab() string                     { return "Linux" }
func runInLab(context.Context, bool) error { return errNoLab }
func stopKept() error                      { return errNoLab }
